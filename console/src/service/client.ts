/** The agent service over gRPC-Web. Every call carries the session's key, and tells whether the service is up. */

import { Code, createClient, type Interceptor } from "@connectrpc/connect";
import { createGrpcWebTransport } from "@connectrpc/connect-web";

import { Store } from "../parts/store.js";
import { expire, sessionKey } from "../session/session.js";
import { AgentService } from "./api.js";
import { hasCode, isOutage } from "./errors.js";

export const isConnected = new Store(true);

const withSession: Interceptor = (next) => async (request) => {
  const key = sessionKey();
  request.header.set("x-deckhand-session", key);
  try {
    const response = await next(request);
    isConnected.set(true);
    return response;
  } catch (error) {
    if (hasCode(error, Code.Unauthenticated)) {
      expire(key);
    } else if (!hasCode(error, Code.Canceled)) {
      isConnected.set(!isOutage(error));
    }
    throw error;
  }
};

export const agent = createClient(
  AgentService,
  createGrpcWebTransport({ baseUrl: location.origin, interceptors: [withSession] }),
);
