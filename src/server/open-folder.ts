/** What `open` and `testBroker` share: a broker on a folder, with the servers that its settings ask for. */
import type { BrokerOpener } from "../broker/broker.ts";
import { BROKER_SETTINGS } from "../broker/settings.ts";
import { CLUSTER_SETTINGS, wantsCluster } from "../cluster/settings.ts";
import { HTTP_SETTINGS, type HttpOptions } from "../http/settings.ts";
import { BrokerError } from "../runtime/errors.ts";
import type { Parsed } from "../runtime/settings.ts";
import { openBroker } from "./open-broker.ts";
import { PROTOCOL_SETTINGS } from "./protocols.ts";
import type { Serving } from "./serving.ts";

export const FOLDER_SETTINGS = {
  ...BROKER_SETTINGS,
  ...HTTP_SETTINGS,
  ...CLUSTER_SETTINGS,
  ...PROTOCOL_SETTINGS,
};

type Opened = Serving["mq"] & Pick<Serving, "reloadAccess">;

/** It throws at once for settings that do not go together. `given` are the settings before their defaults. */
export function folderOpener(
  settings: Parsed<typeof FOLDER_SETTINGS>,
  given: HttpOptions,
  openAlone: BrokerOpener = openBroker,
): (folder: string) => Promise<Opened> {
  const serves = wantsCluster(settings) || wantsHttp(given);
  return async (folder) => {
    if (!serves) return Object.assign(await openAlone(folder, settings), { reloadAccess: async () => {} });
    // Only now, so that a program that serves nothing does not load the routes.
    const { startServing } = await import("./serving.ts");
    const { mq, url, addresses, reloadAccess } = await startServing(folder, settings, undefined, openAlone);
    return Object.assign(mq, { url, reloadAccess, ...addresses });
  };
}

function wantsHttp(options: HttpOptions): boolean {
  if (options.port !== undefined) return true;
  const idle = Object.keys({ ...HTTP_SETTINGS, ...PROTOCOL_SETTINGS }).find(
    (name) => options[name as keyof HttpOptions] !== undefined,
  );
  if (idle === undefined) return false;
  throw new BrokerError("invalid_setting", {
    problem: `The setting ${idle} is for serving, which this broker was not asked to do`,
    remedy: "add port, or leave it out",
  });
}
