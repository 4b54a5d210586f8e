import type { JSX } from "preact";

import { count, counted, dollars, percent, score } from "../parts/format.js";
import type { BatchReport, PassAtK } from "../service/api.js";

/** With more, only some values of k are shown. */
const MAX_ROWS = 10;

export function Figures({ batch, letter }: { batch: BatchReport; letter?: string }): JSX.Element | null {
  const { summary } = batch;
  if (summary === undefined) {
    return null;
  }
  const { passRate, meanScore, usage } = summary;
  const unscored = summary.notScored > 0 ? `, ${count(summary.notScored)} not scored` : "";
  const tokens = (usage?.promptTokens ?? 0n) + (usage?.completionTokens ?? 0n);
  return (
    <section class="figures" aria-label={letter ? `Figures of ${letter}` : "Figures"}>
      {letter && (
        <h2 class="row">
          <b class="letter">{letter}</b> {batch.model}
        </h2>
      )}
      <dl class="totals">
        <Total name="Pass rate" value={passRate === undefined ? undefined : percent(passRate)}>
          {`${count(summary.passed)} of ${counted(summary.checked, "checked run")}`}
        </Total>
        <Total
          name="Finished"
          value={`${count(summary.runs - summary.running)} / ${count(summary.runs + summary.notStarted)}`}
        >
          {`${count(summary.running)} running${unscored}`}
        </Total>
        {meanScore !== undefined && (
          <Total name="Mean score" value={score(meanScore)}>
            over the checked runs
          </Total>
        )}
        <Total name="Cost" value={usage?.costUsd === undefined ? undefined : dollars(usage.costUsd)}>
          {counted(tokens, "token")}
        </Total>
      </dl>
      {summary.passAtK.length > 0 && <PassRates rates={summary.passAtK} />}
    </section>
  );
}

function Total({ name, value, children }: { name: string; value?: string; children: string }): JSX.Element {
  return (
    <div class="card">
      <dt>{name}</dt>
      <dd class={value === undefined ? "value missing" : "value"}>{value ?? "not known"}</dd>
      <dd class="faint">{children}</dd>
    </div>
  );
}

function PassRates({ rates }: { rates: PassAtK[] }): JSX.Element {
  const isShown = ({ k }: PassAtK): boolean =>
    rates.length <= MAX_ROWS || k === rates.length || Number.isInteger(Math.log2(k));
  return (
    <div class="card">
      <table class="scales pass-at-k">
        <caption>
          <b>pass@k</b>{" "}
          <span class="faint">The chance that k attempts hold a pass, with its 95% interval</span>
        </caption>
        <tbody>
          {rates.filter(isShown).map(({ k, value, low, high }) => (
            <tr key={k}>
              <th scope="row">pass@{k}</th>
              <td>
                <b>{percent(value)}</b>
              </td>
              <td class="scale">
                <div>
                  <i class="interval" style={{ left: percent(low), width: percent(high - low) }} />
                  <i class="point" style={{ left: percent(value) }} />
                </div>
              </td>
              <td class="faint bounds">
                {percent(low)} to {percent(high)}
              </td>
            </tr>
          ))}
        </tbody>
      </table>
    </div>
  );
}
