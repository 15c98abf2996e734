/** `crypto.randomUUID` is missing from a page that came over plain HTTP. */
export function newId(): string {
  return [...crypto.getRandomValues(new Uint32Array(4))].map((part) => part.toString(36)).join("-");
}
