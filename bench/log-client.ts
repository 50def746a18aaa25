/** What the network driver needs of a client. `connect` and `open` have it, and so has the bare client. */
export interface LogClient {
  send(topic: string, body: Uint8Array): Promise<unknown>;
  sendBatch(topic: string, messages: readonly { body: Uint8Array }[]): Promise<unknown>;
  read(
    topic: string,
    options: { offset: number; limit: number; wait: "20s" },
  ): Promise<{ messages: readonly { body: Uint8Array }[]; nextOffset: number }>;
}

export interface Connection extends AsyncDisposable {
  readonly client: LogClient;
  /** Readies a topic for a round, and gives the offset that its next message will have. */
  mark(topic: string): Promise<number>;
  /** What the driver answers for this client alone. */
  readonly commands?: Readonly<Record<string, () => Promise<number>>>;
}
