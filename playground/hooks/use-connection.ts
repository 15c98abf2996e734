// What every tab shares: the API key, the client that sends it, and the server's models.

import { createContext } from "preact";
import { useContext, useEffect, useMemo, useRef, useState } from "preact/hooks";
import { ApiClient } from "../api/client.ts";
import type { Download, ModelEntry } from "../api/models.ts";
import { isRefusal, usePolling, useResource } from "./use-resource.ts";
import { claimDrafts, THIS_TAB_ONLY, useStorage, useStoredJson } from "./use-storage.ts";

export interface KeyLimits {
  name: string;
  admin: boolean;
  models?: string[];
  tokensPerDay?: number;
  concurrency?: number;
}

/** What to show this key. It decides nothing: the server checks each request. */
export interface Access {
  /** Absent on a server without keys. */
  caller?: KeyLimits;
  /** What the browser keeps this key's work under. */
  storageId: string;
  admin: boolean;
  checksModels: boolean;
  managesModels: boolean;
  hasWorkers: boolean;
  whyKeysAreReadOnly?: string;
}

export const DOWNLOAD_POLL_MS = 1000;
const RECONNECT_MS = 2000;

export function useConnectionState() {
  // The key is forgotten when the browser's tab closes.
  const [key = "", storeKey] = useStorage("key", THIS_TAB_ONLY);
  const [keyDialogOpen, setKeyDialogOpen] = useState(false);
  const client = useMemo(() => new ApiClient(key, () => setKeyDialogOpen(true)), [key]);

  // The rest is read once the key is accepted, so a wrong one is refused once.
  const access = useResource<Access>(client, "/playground/access");
  usePolling(access, access.error && RECONNECT_MS);

  // The tab remembers its key's id, so that the work is there while the server is away, or once the key has expired.
  const [known, changeKnown] = useStoredJson("key.storage-id", { key: "", id: "" }, THIS_TAB_ONLY);
  const fallbackId = !key || isRefusal(access.error) ? "" : undefined;
  const storageId = access.data?.storageId ?? (known.key === key ? known.id : fallbackId);
  useEffect(() => {
    if (storageId !== undefined && storageId !== known.id) changeKnown(() => ({ key, id: storageId }));
  }, [storageId]);
  function setKey(newKey: string, id: string) {
    if (id && !storageId && isRefusal(access.error)) claimDrafts(id);
    storeKey(newKey);
    changeKnown(() => ({ key: newKey, id }));
  }

  /** The server's default model for each tab. It is blank if the model has no public name. */
  const defaults = useResource<Record<string, string>>(client, access.data && "/playground/models");
  const catalog = useResource<{ data: ModelEntry[] }>(client, access.data && "/v1/models");
  const downloads = useResource<{ data: Download[] }>(client, access.data?.managesModels ? "/downloads" : undefined);
  const models = catalog.data?.data;

  const downloading = downloads.data?.data.filter(({ error }) => !error).map(({ model }) => model) ?? [];
  const isDownloading = downloading.length > 0;
  usePolling(downloads, isDownloading ? DOWNLOAD_POLL_MS : undefined);
  const earlier = useRef(downloading);
  useEffect(() => {
    if (earlier.current.some((model) => !downloading.includes(model))) void catalog.reload();
    earlier.current = downloading;
  });

  // The server spends a limited time on each listing, so a large store's kinds come over several.
  const undescribed = models?.filter(({ commit, kind }) => commit && !kind).length;
  useEffect(() => void (undescribed && catalog.reload()), [undescribed]);

  async function refresh(): Promise<void> {
    await Promise.all([access, defaults, catalog, downloads].map(({ reload }) => reload()));
  }
  return {
    ...{ client, key, setKey, keyDialogOpen, setKeyDialogOpen, refresh, catalog, downloads, models },
    isDownloading,
    /** Undefined until it is known whose work to show. */
    storageId,
    access: access.data,
    defaults: defaults.data,
    error: (access.error ?? catalog.error)?.message,
  };
}

type Connection = ReturnType<typeof useConnectionState>;

export const ConnectionContext = createContext<Connection | undefined>(undefined);

export const useConnection = () => useContext(ConnectionContext) as Connection;

/** A request may begin a download, so one is looked for while `isWaiting`. */
export function useDownloadWatch(isWaiting: boolean): void {
  const { downloads, isDownloading } = useConnection();
  usePolling(downloads, isWaiting && !isDownloading ? DOWNLOAD_POLL_MS : undefined);
}
