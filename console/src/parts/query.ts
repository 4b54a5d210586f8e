/** Filters and paging live in the address, so that a view can be linked to and survives a reload. */

import { navigate, useSearch } from "wouter-preact/use-browser-location";

export function useQuery(): URLSearchParams {
  return new URLSearchParams(useSearch());
}

/** This page's address with some values changed, on its first page unless `changes` names another. */
export function withQuery(changes: Record<string, string>): string {
  const query = new URLSearchParams(location.search);
  for (const [name, value] of Object.entries({ page: "", ...changes })) {
    if (value === "") {
      query.delete(name);
    } else {
      query.set(name, value);
    }
  }
  return query.size === 0 ? location.pathname : `${location.pathname}?${query.toString()}`;
}

export function setQuery(name: string, value: string): void {
  navigate(withQuery({ [name]: value }), { replace: true });
}
