import { useId } from "preact/hooks";

interface ChoiceProps {
  label: string;
  options: string[];
  value: string;
  onChange(value: string): void;
}

/** Radio buttons, drawn as a segmented control. */
export function Choice({ label, options, value, onChange }: ChoiceProps) {
  const name = useId();
  return (
    <div class="choice" role="radiogroup" aria-label={label}>
      {options.map((option) => (
        <label key={option}>
          <input type="radio" name={name} checked={option === value} onChange={() => onChange(option)} />
          {option}
        </label>
      ))}
    </div>
  );
}
