import { cpSync, readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { bundle, PACKAGE_FOLDER } from "./bundle.ts";

/** These packages load native code or their own files, so they lie beside the bundle. */
const INSTALLED = ["onnxruntime-node", "sharp"];

/** Bundles programs that host models into `code/`, with the processes and threads that they start and the kernels. */
export function bundleModelHost(programs: Record<string, string>, folder: string): void {
  const { dependencies, imports } = JSON.parse(readFileSync(join(PACKAGE_FOLDER, "package.json"), "utf8"));
  const started = startedPrograms(imports);
  const manifest = {
    private: true,
    type: "module",
    imports: {
      ...Object.fromEntries(Object.keys(started).map((name) => [`#${name}`, `./code/${name}.js`])),
      "#kernels/*": "./code/linux-x64-*.node",
    },
    dependencies: Object.fromEntries(INSTALLED.map((name) => [name, dependencies[name]])),
  };
  bundle({ ...programs, ...started }, join(folder, "code"), INSTALLED);
  cpSync(join(PACKAGE_FOLDER, "kernels/prebuilt"), join(folder, "code"), { recursive: true });
  writeFileSync(join(folder, "package.json"), JSON.stringify(manifest));
}

/** The imports of package.json that name a built program. */
function startedPrograms(imports: Record<string, unknown>): Record<string, string> {
  const programs = Object.entries(imports)
    .filter(([name]) => /-(thread|process)$/.test(name))
    .map(([name, path]) => [name.slice(1), join(PACKAGE_FOLDER, String(path))]);
  return Object.fromEntries(programs);
}
