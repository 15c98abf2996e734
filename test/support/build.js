import { execSync } from "node:child_process";

/** The command and the model processes run from dist/, which must not be stale. */
export default function build() {
  execSync("npm run --silent build", { stdio: "inherit" });
}
