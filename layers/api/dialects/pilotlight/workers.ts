import { PilotlightError } from "../../../core/errors.ts";
import { workerReportSchema } from "../../../core/usage.ts";
import { defineRoute } from "../common/route.ts";

export const workers = defineRoute("get", "/workers", {
  id: "listWorkers",
  summary: "On AWS, lists the workers and their pools, with what they cost. It wakes nothing.",
  needsAdmin: true,
  replies: () => ({ json: workerReportSchema() }),
  async handle({ management }) {
    if (management?.workers) return Response.json(await management.workers());
    throw new PilotlightError("not_found", "Only a deployment on AWS has workers. GET /ps lists the loaded models.");
  },
});
