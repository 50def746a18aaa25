/** The ways in which a cluster refuses a request. After each of them, nothing was written. */
import { BrokerError } from "../runtime/errors.ts";

export function noLeader(shard: number, reason: string): BrokerError {
  return new BrokerError("no_leader", {
    problem: `Shard ${shard} has no leader: ${reason}`,
    remedy: "try again shortly; `keelmq cluster` shows which brokers can lead it",
    details: { shard },
  });
}

export function tooFewCopies(problem: string): BrokerError {
  return new BrokerError("too_few_copies", {
    problem,
    remedy: "start the brokers that are missing; `keelmq cluster` shows which run",
  });
}

export function belowMinimum(shard: number, working: number, minInSync: number): BrokerError {
  return tooFewCopies(`Shard ${shard} has ${working} of the ${minInSync} copies that a write needs`);
}

export function cannotDrop(shard: number, followers: readonly number[]): BrokerError {
  return new BrokerError("no_zookeeper", {
    problem: `Shard ${shard} waits for the brokers [${followers}], and without ZooKeeper this one cannot tell whether it still leads`,
    remedy: "check that a majority of ZooKeeper's servers runs, or try another broker",
    details: { shard },
  });
}
