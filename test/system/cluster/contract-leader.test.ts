import { runContract } from "./contract.ts";

await runContract("member that leads", ([leader]) => leader);
