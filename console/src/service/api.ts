/** The API's messages, as they are generated for the TypeScript client. */

export * from "../../../clients/typescript/src/gen/deckhand/v1/agent_pb.js";
