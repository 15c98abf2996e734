import { useId, useLayoutEffect, useRef, useState } from "preact/hooks";
import { containing, shortName } from "../api/models.ts";
import { useConnection } from "../hooks/use-connection.ts";
import { type ModelChoice, useOffers } from "../hooks/use-model-choice.ts";
import type { RequestState } from "../hooks/use-request.ts";
import { Icon } from "./icon.tsx";
import { ModelSummary } from "./model-summary.tsx";

interface ModelPickerProps extends ModelChoice {
  model: string;
  setModel(model: string): void;
  request: RequestState;
  label?: string;
}

const MAX_OPTIONS = 50;

/** A combobox: any name may be typed. A datalist would hide every model but the one that is in the field. */
export function ModelPicker({ model, setModel, request, label = "Model", ...choice }: ModelPickerProps) {
  const listId = useId();
  const list = useRef<HTMLDivElement>(null);
  const input = useRef<HTMLInputElement>(null);
  const { catalog } = useConnection();
  const [menu, setMenu] = useState<{ filter: string; active: number }>();
  const active = menu?.active ?? -1;
  const matches = containing(menu?.filter ?? "");
  const offers = useOffers(choice, menu !== undefined).filter(({ name }) => matches(name));
  const options = offers.slice(0, MAX_OPTIONS);
  useLayoutEffect(() => list.current?.children[active]?.scrollIntoView({ block: "nearest" }), [active]);
  // The server's default may arrive while the field has the focus. What is typed next must not be added to it.
  useLayoutEffect(() => {
    if (!menu?.filter && input.current?.matches(":focus")) input.current.select();
  }, [model]);

  function open(filter: string, active = -1) {
    if (!menu) void catalog.reload();
    setMenu({ filter, active });
  }
  const close = () => setMenu(undefined);
  function pick(name: string | undefined) {
    if (name) setModel(name);
    close();
  }
  function onKeyDown(event: KeyboardEvent) {
    if (event.key === "Enter") pick(options[active]?.name);
    if (event.key === "Escape" && options.length > 0) {
      event.preventDefault();
      close();
    }
    if (event.key !== "ArrowDown" && event.key !== "ArrowUp") return;
    event.preventDefault();
    const next = active + (event.key === "ArrowDown" ? 1 : -1);
    open(menu?.filter ?? "", Math.max(0, Math.min(next, options.length - 1)));
  }

  return (
    <div class="picker">
      <div class="picker-field">
        <input
          ref={input}
          role="combobox"
          aria-label={label}
          aria-autocomplete="list"
          aria-controls={listId}
          aria-expanded={options.length > 0}
          aria-activedescendant={active in options ? `${listId}-${active}` : undefined}
          placeholder="The server's default model"
          autocomplete="off"
          autocapitalize="off"
          spellcheck={false}
          value={model}
          onInput={({ currentTarget: { value } }) => {
            setModel(value);
            open(value);
          }}
          onClick={() => open("")}
          onBlur={close}
          onKeyDown={onKeyDown}
        />
        <Icon name="chevron" />
      </div>
      <ModelSummary model={model.trim()} kinds={choice.kinds} request={request} isTyping={Boolean(menu?.filter)} />
      {/* biome-ignore lint/a11y/noStaticElementInteractions: a press in the menu would take the focus from the input. */}
      <div class="picker-menu" hidden={options.length === 0} onMouseDown={(event) => event.preventDefault()}>
        <div ref={list} id={listId} role="listbox" aria-label="Models" tabIndex={-1}>
          {options.map(({ name, detail }, index) => (
            <div
              key={name}
              id={`${listId}-${index}`}
              role="option"
              tabIndex={-1}
              aria-selected={index === active}
              onMouseDown={() => pick(name)}
            >
              <span>{shortName(name)}</span>
              <small>{detail}</small>
            </div>
          ))}
        </div>
        <p>
          {offers.length > options.length
            ? `Type to search ${(offers.length - options.length).toLocaleString()} more.`
            : "Or type any name or address from the Hub."}
        </p>
      </div>
    </div>
  );
}
