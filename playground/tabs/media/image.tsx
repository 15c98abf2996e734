import { LIMITS } from "../../../layers/core/limits.ts";
import { DIFFUSION_FIELDS } from "../../api/fields.ts";
import { generateImages } from "../../api/media.ts";
import { type MediaSpec, MediaTab } from "./media-tab.tsx";

const IMAGE: MediaSpec = {
  id: "image",
  title: "Describe a picture",
  hint: "Stable Diffusion and its kin. Turbo models need only a step or two.",
  placeholder: "Describe a picture",
  examples: ["A lighthouse at dusk, oil on canvas", "A red fox asleep in the snow"],
  kinds: ["image"],
  suggestions: ["stabilityai/sd-turbo", "stabilityai/sdxl-turbo", "stabilityai/stable-diffusion-xl-base-1.0"],
  fields: [
    ...DIFFUSION_FIELDS,
    { name: "n", label: "Images", kind: "number", min: 1, max: LIMITS.images, integer: true, placeholder: "1" },
  ],
  fileName: "image.png",
  callOf: (prompt, { model, ...fields }) => ({ path: "/v1/images/generations", body: { model, prompt, ...fields } }),
  generate: generateImages,
  view: (url, prompt) => <img src={url} alt={prompt} />,
};

export const ImageTab = () => <MediaTab spec={IMAGE} />;
