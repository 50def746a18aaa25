// The build writes a .js beside each .ts in this folder. Where it has not run, Bun falls back to the .ts, and
// comes here. They are CommonJS so that this is thrown before a missing export is.
throw new Error(
  "keelmq was installed from git and has not been built; run `bun pm trust keelmq`, which lets it build itself",
);
