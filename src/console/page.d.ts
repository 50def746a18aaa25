/** The console as one document. scripts/build-console.ts writes the module. */
export declare const HTML: string;
/** A Content-Security-Policy that allows the document's own script and styles by their hashes, and no other. */
export declare const POLICY: string;
