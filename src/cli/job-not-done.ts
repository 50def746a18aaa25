/** A job that a command waited for is not done. The command worked, so this has exit codes of its own. */
export class JobNotDone extends Error {
  readonly hasEnded: boolean;

  constructor(message: string, hasEnded: boolean) {
    super(message);
    this.hasEnded = hasEnded;
  }
}
