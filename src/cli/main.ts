#!/usr/bin/env bun
import process from "node:process";
import { run } from "./program.ts";
import { obeySignalsAsInit } from "./signals.ts";

obeySignalsAsInit();
process.exit(await run(process.argv.slice(2)));
