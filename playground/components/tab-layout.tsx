import type { ComponentChildren, RefObject } from "preact";
import { useLayoutEffect, useRef, useState } from "preact/hooks";
import { useAutoScroll } from "../hooks/use-auto-scroll.ts";
import type { RequestState } from "../hooks/use-request.ts";
import type { Settings } from "../hooks/use-settings.ts";
import { CodeDialog, type CodeProps } from "./code-dialog.tsx";
import { isTouchScreen } from "./composer.tsx";
import { Fields } from "./fields.tsx";
import { Icon } from "./icon.tsx";
import { ToolButton } from "./icon-button.tsx";
import { ModelPicker } from "./model-picker.tsx";
import { EmptyState, ErrorMessage, Examples } from "./status.tsx";

interface TabLayoutProps {
  settings: Settings;
  request: RequestState;
  /** The request that Send would make. */
  code(): CodeProps;
  /** Shown after the model picker. */
  pickers?: ComponentChildren;
  /** The tab's own buttons, in the toolbar. */
  actions: ComponentChildren;
  composer: ComponentChildren;
  /** An empty tab shows its title and its examples. */
  isEmpty: boolean;
  /** The composer's text, which an example replaces. */
  draft?: { text: string; onText(text: string): void };
  /** Whenever this changes, the end of the results comes into view. */
  subject?: string;
  /** The results. */
  children: ComponentChildren;
}

/** The layout of every tab that runs a model: a model picker, the results, a composer and the parameters. */
export function TabLayout(props: TabLayoutProps) {
  const { settings, request, code, pickers, actions, composer, isEmpty, draft, subject, children } = props;
  const { running, failure } = request;
  const root = useRef<HTMLDivElement>(null);
  const find = (selector: string) => root.current?.querySelector<HTMLElement>(selector);
  const focusComposer = () => find(".composer :is(textarea, button)")?.focus();
  const [showsCode, showCode] = useState(false);
  // Applies only in a narrow window: a wide one always shows the fields.
  const [showsFields, showFields] = useState(false);
  const [sentCount, setSentCount] = useState(0);
  const results = useAutoScroll(sentCount, subject);
  useEscapeToStop(root, request);

  useLayoutEffect(() => {
    if (!running) return;
    setSentCount(sentCount + 1);
    showFields(false);
    // The button that began the request may be gone.
    if (document.activeElement === document.body && !isTouchScreen()) focusComposer();
  }, [running?.controller]);

  useLayoutEffect(() => {
    if (!failure?.field) return;
    showFields(true);
    requestAnimationFrame(() => {
      const control = find(`.fields [name="${failure.field}"]`);
      control?.focus();
      control?.nextElementSibling?.scrollIntoView({ block: "nearest" });
    });
  }, [failure]);

  const hasFields = settings.fields.length > 0;
  return (
    <div class="tab-layout" ref={root}>
      <div class="toolbar">
        <div class="pickers">
          <ModelPicker {...settings} request={request} />
          {pickers}
        </div>
        <div class="actions">
          {actions}
          <ToolButton icon="code" label="Code" onClick={() => showCode(true)} />
          {hasFields && (
            <button
              type="button"
              class="button fields-toggle"
              aria-label="Parameters"
              aria-expanded={showsFields}
              onClick={() => showFields(!showsFields)}
            >
              <Icon name="sliders" />
            </button>
          )}
        </div>
      </div>
      {!isEmpty && (
        <button type="button" class="button skip" onClick={focusComposer}>
          Skip the results
        </button>
      )}
      <div class="results" ref={results}>
        <div class="column">
          {isEmpty && (
            <EmptyState icon={settings.id} title={settings.title}>
              <p>{settings.hint}</p>
              {draft && <Examples prompts={settings.examples} {...draft} onPicked={focusComposer} />}
            </EmptyState>
          )}
          {children}
        </div>
      </div>
      <div class="column composer-area">
        {!failure?.field && <ErrorMessage message={failure?.message} />}
        {composer}
      </div>
      {hasFields && (
        <aside class={showsFields ? "fields shown" : "fields"} aria-label="Parameters">
          <h2>Parameters</h2>
          <Fields settings={settings} failure={failure} />
        </aside>
      )}
      {showsCode && <CodeDialog {...code()} onClose={() => showCode(false)} />}
    </div>
  );
}

/** Escape stops the shown tab's request, wherever the focus is. */
function useEscapeToStop(tab: RefObject<HTMLElement | null>, request: RequestState): void {
  useLayoutEffect(() => {
    function onKeyDown({ key, isComposing, defaultPrevented, repeat }: KeyboardEvent) {
      if (key !== "Escape" || isComposing || defaultPrevented || repeat) return;
      if (!document.querySelector("dialog[open]") && tab.current?.checkVisibility()) request.stop();
    }
    addEventListener("keydown", onKeyDown);
    return () => removeEventListener("keydown", onKeyDown);
  }, [request]);
}
