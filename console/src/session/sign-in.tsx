import type { JSX } from "preact";
import { useState } from "preact/hooks";

import { Field, Form, Submit } from "../parts/form.js";
import { Problem } from "../parts/states.js";
import { useTitle } from "../parts/title.js";
import { useAction } from "../service/action.js";
import { useLoaded } from "../service/loading.js";
import { signIn } from "./session.js";

export function SignIn({ notice }: { notice?: string }): JSX.Element {
  useTitle("Sign in");
  const [token, setToken] = useState("");
  const action = useAction();
  const service = useLoaded("service", async ({ signal }) => {
    const response = await fetch("/session", { signal });
    return (await response.json()) as { local: boolean };
  });
  // The whole link may be pasted.
  const submit = (): void => action.perform(token, () => signIn(token.trim().replace(/^.*#token=/, "")));

  return (
    <main class="alone">
      <Form class="card sign-in" onSubmit={submit}>
        <img src="/icon.svg" alt="" width={40} height={40} />
        <h1>Sign in to Deckhand</h1>
        <p class="faint">
          {service.value?.local === true && (
            <>
              Open the latest link that <code>deckhand ui</code> has printed, or paste it here. Each link
              works once.
            </>
          )}
          {service.value?.local === false && "Use the token that the service's operator gave you."}
        </p>
        <Field label="Token" type="password" value={token} onChange={setToken} required autofocus />
        <Problem text={action.problem ?? notice} />
        <Submit action={action}>Sign in</Submit>
      </Form>
    </main>
  );
}
