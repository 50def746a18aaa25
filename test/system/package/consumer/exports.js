// Prints the names that each entry point exports.
const names = {};
for (const entry of ["keelmq", "keelmq/client", "keelmq/http", "keelmq/store", "keelmq/testing"]) {
  names[entry] = Object.keys(await import(entry));
}
console.log(JSON.stringify(names));
