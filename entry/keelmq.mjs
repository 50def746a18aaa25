#!/usr/bin/env bun
// Bun links a package's command before it builds the package, so this file cannot be a built one.
// The first import says what to do if the build has not run.
import "./client.js";

await import("../lib/src/cli/main.js");
