import type { ComponentChildren } from "preact";
import { compact, exact, sumOf } from "./format.ts";

interface Bar {
  label: string;
  /** One for each series, stacked from the bottom. */
  values: number[];
}

interface BarChartProps {
  title: string;
  series: string[];
  bars: Bar[];
  /** Controls, beside the legend. */
  children: ComponentChildren;
}

const heightOf = ({ values }: Bar) => sumOf(values, (value) => value);

export function BarChart({ title, series, bars, children }: BarChartProps) {
  const peak = bars.reduce((highest, bar) => (heightOf(bar) > heightOf(highest) ? bar : highest));
  const top = axisEnd(heightOf(peak));
  const summary = heightOf(peak) > 0 ? `The most was ${exact(heightOf(peak))}, on ${peak.label}.` : "None.";
  const tooltipOf = ({ label, values }: Bar) =>
    [label, ...values.map((value, index) => `${series[index]}: ${exact(value)}`)].join("\n");
  return (
    <div class="chart">
      <div class="chart-head">
        {children}
        <ul class="legend">
          {series.map((name) => (
            <li key={name}>{name}</li>
          ))}
        </ul>
      </div>
      <div class="plot" role="img" aria-label={`${title}. ${summary}`}>
        <div class="y-axis">
          {[top, top / 2, 0].map((tick) => (
            <span key={tick}>{compact(tick)}</span>
          ))}
        </div>
        <div class="bars">
          {bars.map((bar) => (
            <div key={bar.label} title={tooltipOf(bar)}>
              {bar.values.map((value, index) => (
                <span key={series[index]} style={{ height: `${(100 * value) / top}%` }} />
              ))}
            </div>
          ))}
        </div>
        <div class="x-axis">
          <span>{bars[0].label}</span>
          <span>{bars[bars.length - 1].label}</span>
        </div>
      </div>
    </div>
  );
}

/** The least round number that holds `peak`, and whose half is a whole number. */
function axisEnd(peak: number): number {
  const unit = 10 ** Math.floor(Math.log10(Math.max(1, peak)));
  return unit * ([2, 4, 6, 8].find((multiple) => multiple * unit >= peak) ?? 10);
}
