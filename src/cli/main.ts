#!/usr/bin/env bun
import process from "node:process";
import { run } from "./program.ts";

process.exit(await run(process.argv.slice(2)));
