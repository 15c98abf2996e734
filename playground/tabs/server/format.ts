const DAY = new Intl.DateTimeFormat(undefined, { dateStyle: "medium" });
const TIME = new Intl.DateTimeFormat(undefined, { month: "short", day: "numeric", hour: "numeric", minute: "2-digit" });
const UTC_DAY = new Intl.DateTimeFormat(undefined, { month: "short", day: "numeric", timeZone: "UTC" });

export const dayOf = (time: number | string) => DAY.format(new Date(time));
export const timeOf = (time: number | string) => TIME.format(new Date(time));
export const utcDayOf = (day: string) => UTC_DAY.format(new Date(day));

export const exact = new Intl.NumberFormat(undefined, { maximumFractionDigits: 1 }).format;
export const compact = new Intl.NumberFormat(undefined, { notation: "compact", maximumSignificantDigits: 3 }).format;
export const dollars = new Intl.NumberFormat(undefined, { style: "currency", currency: "USD" }).format;

export function sumOf<Row>(rows: Row[], amountOf: (row: Row) => number | undefined): number {
  return rows.reduce((sum, row) => sum + (amountOf(row) ?? 0), 0);
}
