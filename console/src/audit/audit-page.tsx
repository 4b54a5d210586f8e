import { ScrollText } from "lucide-preact";
import type { JSX } from "preact";
import { Link } from "wouter-preact";

import { Visible } from "../parts/commands.js";
import { Pager, TextFilter } from "../parts/filter.js";
import { useQuery } from "../parts/query.js";
import { useListShortcuts } from "../parts/shortcut.js";
import { Empty, WhenLoaded } from "../parts/states.js";
import { Time } from "../parts/time.js";
import { useTitle } from "../parts/title.js";
import type { Tone } from "../runs/status.js";
import type { AuditRecord } from "../service/api.js";
import { agent } from "../service/client.js";
import { usePolled } from "../service/polling.js";

const POLL_MS = 3000;
const TONES: Partial<Record<string, Tone>> = {
  approved: "good",
  denied: "bad",
  deleted: "bad",
  cancelled: "warn",
  revoked: "warn",
  took_over: "info",
  handed_back: "info",
};

export function AuditPage(): JSX.Element {
  useTitle("Audit log");
  useListShortcuts(".audit-list a");
  const query = useQuery();
  const text = (name: string): string => query.get(name)?.trim() ?? "";
  const request = { runId: text("run"), by: text("by"), pageToken: text("page") };
  const polled = usePolled(query.toString(), (options) => agent.listAuditRecords(request, options), POLL_MS);
  return (
    <div class="page">
      <div class="page-head">
        <h1>Audit log</h1>
      </div>
      <div class="toolbar" role="search">
        <TextFilter name="run" label="Run" placeholder="A run's id" />
        <TextFilter name="by" label="By" placeholder="A token's name" />
      </div>
      <WhenLoaded polled={polled} what="the audit log">
        {({ records, nextPageToken }) => (
          <>
            {records.length > 0 ? (
              <Records records={records} />
            ) : (
              <Empty icon={ScrollText} title={query.size > 0 ? "No record matches" : "No records yet"}>
                <p>The log says who started, approved, denied, took over, cancelled and deleted each run.</p>
              </Empty>
            )}
            <Pager nextPageToken={nextPageToken} />
          </>
        )}
      </WhenLoaded>
    </div>
  );
}

function Records({ records }: { records: AuditRecord[] }): JSX.Element {
  return (
    <table class="list audit-list" aria-label="Audit log">
      <thead>
        <tr>
          <th>Time</th>
          <th>Who</th>
          <th>Action</th>
          <th>Run</th>
          <th class="main">Detail</th>
        </tr>
      </thead>
      <tbody>
        {records.map((record) => (
          <tr key={`${record.time} ${record.runId} ${record.action}`}>
            <td class="faint">
              <Time at={record.time} isExact />
            </td>
            <td>
              <b>{record.by}</b>
            </td>
            <td>
              <span class={`badge ${TONES[record.action] ?? "quiet"}`}>
                {record.action.replace("_", " ")}
              </span>
            </td>
            <td>
              <Link class="link mono" href={`/runs/${record.runId}`}>
                {record.runId}
              </Link>
            </td>
            <td class="main">
              <Visible text={record.detail} />
            </td>
          </tr>
        ))}
      </tbody>
    </table>
  );
}
