/** Controls whose value is in the address. */

import type { JSX } from "preact";
import { useEffect, useState } from "preact/hooks";
import { Link } from "wouter-preact";

import { setQuery, useQuery, withQuery } from "./query.js";

const TYPING_PAUSE_MS = 250;

interface TextFilterProps {
  name: string;
  label: string;
  placeholder?: string;
}

export function TextFilter({ name, label, placeholder = label }: TextFilterProps): JSX.Element {
  const applied = useQuery().get(name) ?? "";
  const [typed, setTyped] = useState<string>();
  useEffect(() => {
    if (typed === undefined) {
      return;
    }
    const timer = setTimeout(() => {
      setQuery(name, typed);
      setTyped((now) => (now === typed ? undefined : now));
    }, TYPING_PAUSE_MS);
    return () => clearTimeout(timer);
  }, [name, typed]);
  return (
    <input
      type="search"
      name={name}
      aria-label={label}
      placeholder={placeholder}
      autocomplete="off"
      value={typed ?? applied}
      onInput={(event) => setTyped(event.currentTarget.value)}
    />
  );
}

interface ChoiceFilterProps {
  name: string;
  label: string;
  /** Each value and its name. */
  choices: [string, string][];
}

export function ChoiceFilter({ name, label, choices }: ChoiceFilterProps): JSX.Element {
  const value = useQuery().get(name) ?? "";
  return (
    <select aria-label={label} value={value} onChange={(event) => setQuery(name, event.currentTarget.value)}>
      {choices.map(([choice, text]) => (
        <option key={choice} value={choice}>
          {text}
        </option>
      ))}
    </select>
  );
}

export function Pager({ nextPageToken }: { nextPageToken: string }): JSX.Element | null {
  const isFirst = !useQuery().has("page");
  if (isFirst && nextPageToken === "") {
    return null;
  }
  const toTop = (): void => scrollTo(0, 0);
  return (
    <nav class="buttons last" aria-label="Pages">
      {!isFirst && (
        <Link class="button" href={withQuery({})} onClick={toTop}>
          Newest
        </Link>
      )}
      {nextPageToken !== "" && (
        <Link class="button" href={withQuery({ page: nextPageToken })} onClick={toTop}>
          Older
        </Link>
      )}
    </nav>
  );
}
