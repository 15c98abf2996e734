// What every tab shares: the API key, the client that sends it, and the server's models.

import { createContext } from "preact";
import { useCallback, useContext, useEffect, useMemo, useState } from "preact/hooks";
import { ApiClient } from "../api/client.ts";
import { useStorage } from "./use-storage.ts";

/** An alias, a folder or an upstream server's model has no commit and no size. */
export interface ModelEntry {
  id: string;
  created: number;
  /** Such as `text` or `image`, where the server knows it. */
  kind?: string;
  commit?: string;
  size_bytes?: number;
}

interface Catalog {
  models?: ModelEntry[];
  /** The server's default model for each tab. It is blank if the model has no public name. */
  defaults?: Record<string, string>;
  error?: string;
}

export function useConnectionState() {
  // The key is forgotten when the browser's tab closes.
  const [key, setKey] = useStorage("key", ["sessionStorage"]);
  const [keyDialogOpen, setKeyDialogOpen] = useState(false);
  const [catalog, setCatalog] = useState<Catalog>({});
  const client = useMemo(() => new ApiClient(key ?? "", () => setKeyDialogOpen(true)), [key]);

  const refresh = useCallback(async () => {
    const update = (change: Catalog) => setCatalog((known) => ({ ...known, ...change }));
    try {
      update({ defaults: await client.get("/playground/models") });
      const { data } = await client.get<{ data: ModelEntry[] }>("/v1/models");
      update({ models: data, error: undefined });
    } catch (error) {
      update({ error: (error as Error).message });
    }
  }, [client]);
  useEffect(() => void refresh(), [refresh]);

  return { client, key, setKey, keyDialogOpen, setKeyDialogOpen, refresh, ...catalog };
}

type Connection = ReturnType<typeof useConnectionState>;

export const ConnectionContext = createContext<Connection | undefined>(undefined);

export const useConnection = () => useContext(ConnectionContext) as Connection;
