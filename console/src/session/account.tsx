/** Who is signed in, what their team may spend, and the way out. */

import { LogOut } from "lucide-preact";
import type { JSX } from "preact";

import { BUDGETS } from "../inbox/budgets.js";
import { Dialog } from "../parts/dialog.js";
import { count, dollars, duration } from "../parts/format.js";
import { Role } from "../service/api.js";
import { useCaller } from "./caller.js";
import { signOut } from "./session.js";

const RIGHTS: Record<Role, string> = {
  [Role.UNSPECIFIED]: "None",
  [Role.VIEWER]: "Viewer: may read and watch",
  [Role.RUNNER]: "Runner: may start and steer runs",
  [Role.APPROVER]: "Approver: may also approve and take over",
  [Role.ADMIN]: "Admin: may do everything",
};

export function Quota(): JSX.Element | null {
  const { monthlyCost, maxMonthlyCost } = useCaller();
  if (maxMonthlyCost === undefined) {
    return null;
  }
  const share = monthlyCost >= maxMonthlyCost ? 1 : monthlyCost / maxMonthlyCost;
  const tone = share === 1 ? "bad" : share > 0.8 ? "warn" : "info";
  return (
    <span class={`quota number ${tone}`}>
      <span class="meter">
        <i style={{ width: `${share * 100}%` }} />
      </span>
      {dollars(monthlyCost)} of {dollars(maxMonthlyCost)} this month
    </span>
  );
}

export function AccountDialog({ onClose }: { onClose: () => void }): JSX.Element {
  const caller = useCaller();
  const ceilings = BUDGETS.flatMap((budget) => {
    const ceiling = budget.read(caller.ceilings);
    return ceiling === undefined ? [] : [budget.describe(ceiling)];
  });
  if (caller.ceilings?.maxCommandTimeSeconds !== undefined) {
    ceilings.push(`${duration(caller.ceilings.maxCommandTimeSeconds)} a command`);
  }
  const facts: [string, JSX.Element | string | false][] = [
    ["Team", caller.team !== "" && caller.team],
    ["Role", RIGHTS[caller.role]],
    ["Spent", caller.maxMonthlyCost !== undefined && <Quota />],
    ["Runs at once", caller.maxRuns !== undefined && `Up to ${count(caller.maxRuns)}; others queue`],
    ["Ceilings", ceilings.length > 0 && ceilings.join(", ")],
  ];
  return (
    <Dialog title={`Signed in as ${caller.name}`} onClose={onClose}>
      <dl class="facts">
        {facts.map(
          ([name, value]) =>
            value !== false && (
              <div key={name}>
                <dt>{name}</dt>
                <dd>{value}</dd>
              </div>
            ),
        )}
      </dl>
      <div class="buttons last">
        <button onClick={() => void signOut()}>
          <LogOut /> Sign out
        </button>
      </div>
    </Dialog>
  );
}
