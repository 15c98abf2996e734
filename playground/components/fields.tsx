import { useId } from "preact/hooks";
import type { Field } from "../api/fields.ts";
import type { Failure } from "../hooks/use-request.ts";
import type { Settings } from "../hooks/use-settings.ts";

export function Fields({ settings, failure }: { settings: Settings; failure?: Failure }) {
  const { fields, texts, problems, setText } = settings;
  return fields.map((field) => (
    <LabelledField
      key={field.name}
      field={field}
      value={texts[field.name]}
      problem={failure?.field === field.name ? failure.message : problems[field.name]}
      onText={(text) => setText(field.name, text)}
    />
  ));
}

interface FieldProps {
  field: Field;
  value: string;
  problem?: string;
  onText(text: string): void;
}

function LabelledField(props: FieldProps) {
  const { field, value, problem, onText } = props;
  const id = useId();
  function fillIn(example: object) {
    onText(JSON.stringify(example, null, 2));
    document.getElementById(id)?.focus();
  }
  return (
    <div class={`field ${field.kind}`}>
      <label for={id}>{field.label}</label>
      {field.kind === "json" && !value && (
        <button type="button" aria-label={`${field.label}: use an example`} onClick={() => fillIn(field.example)}>
          Use an example
        </button>
      )}
      <Control id={id} {...props} />
      {problem && (
        <p id={`${id}-problem`} class="problem">
          {problem}
        </p>
      )}
    </div>
  );
}

function Control({ id, field, value, problem, onText }: FieldProps & { id: string }) {
  const common = {
    id,
    value,
    name: field.name,
    "aria-invalid": problem !== undefined,
    "aria-describedby": problem && `${id}-problem`,
    onInput: ({ currentTarget }: { currentTarget: { value: string } }) => onText(currentTarget.value),
  };
  const typed = { ...common, placeholder: field.placeholder ?? "Default", autocomplete: "off" };
  const verbatim = { ...typed, autocapitalize: "off", spellcheck: false } as const;
  switch (field.kind) {
    case "paragraph":
      return <textarea rows={3} dir="auto" {...typed} />;
    case "json":
      return <textarea rows={value ? 8 : 2} {...verbatim} />;
    case "line":
      return <input dir="auto" {...verbatim} />;
    case "number":
      // An input of the type number would pass off a typing mistake as a blank.
      return <input inputMode={field.integer ? "numeric" : "decimal"} {...verbatim} />;
    case "select":
      return (
        <select {...common}>
          {Object.entries(field.options).map(([option, label]) => (
            <option key={option} value={option}>
              {label}
            </option>
          ))}
        </select>
      );
  }
}
