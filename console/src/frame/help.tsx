import type { JSX } from "preact";

import { Dialog } from "../parts/dialog.js";

const SHORTCUTS: Record<string, [keys: string, effect: string][]> = {
  Anywhere: [
    ["g i", "Go to the inbox"],
    ["g r", "Go to the runs"],
    ["g b", "Go to the batches"],
    ["g a", "Go to the audit log"],
    ["n", "Start a run"],
    ["/", "Search"],
    ["j", "Next row or step"],
    ["k", "Previous row or step"],
    ["Ctrl+Enter", "Send a form"],
    ["?", "Show this help"],
  ],
  "In a run": [
    ["l", "Back to live"],
    ["m", "Write to the model"],
    ["f", "Fork from the step that is shown"],
    ["t", "Take over"],
  ],
  "While you have the keyboard": [
    ["Ctrl+]", "Hand back"],
    ["Shift+Tab", "Leave the terminal, and keep the keyboard"],
  ],
};

export function HelpDialog({ onClose }: { onClose: () => void }): JSX.Element {
  return (
    <Dialog title="Keyboard shortcuts" onClose={onClose}>
      {Object.entries(SHORTCUTS).map(([place, shortcuts]) => (
        <section key={place} class="shortcuts">
          <h3>{place}</h3>
          <dl>
            {shortcuts.map(([keys, effect]) => (
              <div key={keys}>
                <dt>{effect}</dt>
                <dd>
                  {keys.split(" ").map((key) => (
                    <kbd key={key}>{key}</kbd>
                  ))}
                </dd>
              </div>
            ))}
          </dl>
        </section>
      ))}
    </Dialog>
  );
}
