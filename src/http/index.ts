export { type AccessReloader, type AppOptions, createApp } from "./app.ts";
