/** A program whose only worker is refused. It asks why only if it is told to. */
import process from "node:process";
import { connect } from "../../../src/client/index.ts";

const fetch = () => Response.json({ code: "forbidden", detail: "Not this token" }, { status: 403 });
const worker = connect("http://localhost", { fetch }).consume("t", "g", () => {});
if (process.argv[2] === "ask") await worker.ended.catch((error) => console.log(error.code));
