const UNIT_SECONDS: Record<string, number> = { s: 1, m: 60, h: 3600, d: 86_400 };

/** The whole seconds in a length such as 45m, 1.5h or 1h30m. Undefined for other text, or if there are none. */
export function parseDuration(text: string): number | undefined {
  const parts = /^(\d+(\.\d+)?[smhd])+$/.test(text) ? [...text.matchAll(/([\d.]+)(\w)/g)] : [];
  const seconds = Math.round(parts.reduce((sum, [, count, unit]) => sum + Number(count) * UNIT_SECONDS[unit], 0));
  return seconds > 0 && Number.isFinite(seconds) ? seconds : undefined;
}
