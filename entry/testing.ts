module.exports = require("./unbuilt.cjs");
