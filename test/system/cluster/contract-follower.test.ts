import { runContract } from "./contract.ts";

await runContract("member that follows", ([, follower]) => follower);
