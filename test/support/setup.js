import fc from "fast-check";

fc.configureGlobal({ seed: 20_261_225, numRuns: 500 });
