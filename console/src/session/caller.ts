/** Who is signed in. The service decides what they may do; the page only hides what would be refused. */

import { create } from "@bufbuild/protobuf";
import { createContext } from "preact";
import { useContext } from "preact/hooks";

import { type GetCallerResponse, GetCallerResponseSchema, type Role } from "../service/api.js";

export const CallerContext = createContext(create(GetCallerResponseSchema));

export function useCaller(): GetCallerResponse {
  return useContext(CallerContext);
}

/** Each role has the rights of those before it. */
export function useHasRole(role: Role): boolean {
  return useCaller().role >= role;
}
