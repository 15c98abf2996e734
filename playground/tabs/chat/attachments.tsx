import { FileDrop, useFileChooser } from "../../components/file-drop.tsx";
import { IconButton, isRepeatedClick } from "../../components/icon-button.tsx";

export function AttachButton({ onFiles }: { onFiles(files: File[]): void }) {
  const { input, choose } = useFileChooser("image/*", onFiles);
  return (
    <>
      {input}
      <IconButton icon="image" label="Attach pictures" onClick={choose} />
      <FileDrop invitation="Drop pictures to attach them" onFiles={onFiles} />
    </>
  );
}

export function Attachments({ imageUrls, onRemove }: { imageUrls: string[]; onRemove(index: number): void }) {
  if (imageUrls.length === 0) return null;
  return (
    <div class="attachments">
      {imageUrls.map((url, index) => (
        <span key={index} class="attachment">
          <img src={url} alt={`Attachment ${index + 1}`} />
          <IconButton
            icon="close"
            label={`Remove attachment ${index + 1}`}
            onClick={(event) => isRepeatedClick(event) || onRemove(index)}
          />
        </span>
      ))}
    </div>
  );
}
