import { useLayoutEffect, useState } from "preact/hooks";
import { imageUrl } from "../../api/image-url.ts";
import { Composer } from "../../components/composer.tsx";
import { Icon } from "../../components/icon.tsx";
import { ToolButton } from "../../components/icon-button.tsx";
import { ModelPicker } from "../../components/model-picker.tsx";
import { TabLayout } from "../../components/tab-layout.tsx";
import { useConnection } from "../../hooks/use-connection.ts";
import { useRequest } from "../../hooks/use-request.ts";
import { type TabSpec, useSettings } from "../../hooks/use-settings.ts";
import { THIS_TAB_ONLY, useStorage, useStoredJson } from "../../hooks/use-storage.ts";
import { AttachButton, Attachments } from "./attachments.tsx";
import { ConversationView } from "./conversation-view.tsx";
import { CHAT_FIELDS } from "./fields.ts";
import { History } from "./history.tsx";
import { callsOfTurn, chatCall, type Turn } from "./turns.ts";
import { useConversation } from "./use-conversation.ts";

const CHAT: TabSpec = {
  id: "chat",
  title: "Name a model, and ask it something",
  hint: "Pick one above, or type its name on the Hugging Face Hub. The first message fetches it.",
  placeholder: "Write a message, or paste a picture",
  examples: ["Why is the sky blue?", "Write a Python function that reverses a string", "List three uses of a GPU"],
  kinds: ["text", "vision"],
  suggestions: [
    "HuggingFaceTB/SmolLM2-135M-Instruct",
    "Qwen/Qwen2.5-0.5B-Instruct",
    "Qwen/Qwen3-1.7B",
    "Qwen/Qwen3-8B",
    "HuggingFaceTB/SmolVLM-256M-Instruct",
  ],
  fields: CHAT_FIELDS,
};

export function ChatTab() {
  const { models = [] } = useConnection();
  const settings = useSettings(CHAT);
  const request = useRequest(settings);
  const [isComparing, changeComparing] = useStoredJson("chat.is-comparing", false);
  const [secondModel = "", setSecondModel] = useStorage("chat.second-model");
  const { params } = settings;
  const columns = isComparing ? [params, { ...params, model: secondModel.trim() || undefined }] : [params];
  const conversation = useConversation(columns, request);
  const { turns, path } = conversation;
  const [showsHistory, showHistory] = useState(false);
  useLayoutEffect(request.dismiss, [isComparing, secondModel]);

  const [text, changeText] = useStoredJson("chat.text", "");
  // Pictures would soon fill localStorage, which every tab of the browser shares.
  const [imageUrls, changeImageUrls] = useStoredJson<string[]>("chat.pictures", [], THIS_TAB_ONLY);
  const message = { text, imageUrls };
  const ready = text.trim() !== "" || imageUrls.length > 0;

  async function onSend() {
    changeText(() => "");
    changeImageUrls(() => []);
    if (await conversation.send({ message }, path.length, { isExpendable: true })) return;
    // A message that got no reply returns to the composer, in front of whatever has been typed since.
    changeText((typed) => (typed ? `${text}\n${typed}` : text));
    changeImageUrls((added) => [...imageUrls, ...added]);
  }
  async function onFiles(files: File[]) {
    request.dismiss();
    for (const file of files) {
      const url = await imageUrl(file).catch(request.fail);
      if (url) changeImageUrls((others) => [...others, url]);
    }
  }
  function toggleComparing() {
    const other = models.find(({ id, kind = "" }) => CHAT.kinds.includes(kind) && id !== settings.model);
    if (!secondModel) setSecondModel(other?.id ?? settings.model);
    changeComparing((was) => !was);
  }
  function open(last?: Turn) {
    request.clear();
    conversation.show(last?.id ?? "");
  }
  function remove(unwanted: Turn[]) {
    if (unwanted.some(({ id }) => id === path[0]?.id)) open();
    void turns.delete(unwanted);
  }
  /** With nothing typed, it is the last request that was sent. */
  function code() {
    if (path.length > 0 && !ready) return { calls: callsOfTurn(path, path.length - 1) };
    return { calls: columns.map((each, column) => chatCall(each, path, { message }, column)) };
  }

  const draft = { text, onText: (typed: string) => changeText(() => typed) };
  const attachments = (
    <Attachments imageUrls={imageUrls} onRemove={(index) => changeImageUrls((urls) => urls.toSpliced(index, 1))} />
  );
  const composer = (
    <Composer
      label="Message"
      placeholder={CHAT.placeholder}
      {...{ ...draft, ready, request, onSend }}
      more={attachments}
    >
      <AttachButton onFiles={onFiles} />
      <button type="button" class="button toggle" aria-pressed={isComparing} onClick={toggleComparing}>
        <Icon name="compare" />
        Compare
      </button>
    </Composer>
  );
  const actions = (
    <>
      <ToolButton icon="add" label="New" onClick={() => open()} />
      <ToolButton icon="history" label="History" onClick={() => showHistory(true)} />
    </>
  );
  const conversationId = path[0]?.conversationId;
  return (
    <TabLayout
      {...{ settings, request, code, actions, composer, draft }}
      pickers={
        isComparing && (
          <ModelPicker
            {...settings}
            request={request}
            label="Second model"
            model={secondModel}
            setModel={setSecondModel}
          />
        )
      }
      isEmpty={turns.isLoaded && path.length === 0}
      subject={conversationId}
    >
      <ConversationView conversation={conversation} request={request} />
      {showsHistory && (
        <History
          turns={turns.items}
          shownId={conversationId}
          onShow={open}
          onDelete={remove}
          onClose={() => showHistory(false)}
        />
      )}
    </TabLayout>
  );
}
