import { useRef } from "preact/hooks";
import { IconButton } from "../../components/icon-button.tsx";

interface AttachmentsProps {
  imageUrls: string[];
  onFiles(files: File[]): void;
  onRemove(index: number): void;
}

export function Attachments({ imageUrls, onFiles, onRemove }: AttachmentsProps) {
  const fileInput = useRef<HTMLInputElement>(null);
  function onChange({ currentTarget: input }: { currentTarget: HTMLInputElement }) {
    onFiles([...(input.files ?? [])]);
    // Otherwise the same file could not be chosen twice.
    input.value = "";
  }
  return (
    <div class="attachments">
      <input ref={fileInput} type="file" accept="image/*" multiple hidden onChange={onChange} />
      <IconButton icon="image" label="Attach pictures" onClick={() => fileInput.current?.click()} />
      {imageUrls.map((url, index) => (
        <span key={index} class="attachment">
          <img src={url} alt={`Attachment ${index + 1}`} />
          <IconButton icon="close" label={`Remove attachment ${index + 1}`} onClick={() => onRemove(index)} />
        </span>
      ))}
    </div>
  );
}
