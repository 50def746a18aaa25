import { connect } from "../../../src/index.ts";
import { runContract } from "./contract.ts";

await runContract("cluster", ([, follower], parts) => parts.use(connect(follower.url)));
