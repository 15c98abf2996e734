/** What one request may hold. docs/api.md lists these for users. */
export const LIMITS = {
  bodyBytes: 8 * 1024 * 1024,
  /** Objects, arrays and their members, counted before any is built. */
  bodyValues: 300_000,
  bodyDepth: 64,
  messages: 4096,
  partsPerMessage: 1024,
  /** For each token of the model's context. Real text has about four. */
  promptCharactersPerToken: 16,
  promptCharactersAtLeast: 131_072,
  /** Prompts times `n`. */
  choices: 128,
  stopStrings: 64,
  stopStringLength: 1024,
  logitBiases: 4096,
  logprobAlternatives: 20,
} as const;
