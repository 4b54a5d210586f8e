import type { JSX } from "preact";
import { useEffect, useMemo } from "preact/hooks";

import { Loading, Problem } from "../parts/states.js";
import type { Image } from "../service/api.js";
import { agent } from "../service/client.js";
import { explain } from "../service/errors.js";
import { useLoaded } from "../service/loading.js";

export function SeenImage({ runId, image }: { runId: string; image: Image }): JSX.Element {
  const { name, width, height } = image;
  const { value, error } = useLoaded(name, (options) => agent.getImage({ runId, name }, options));
  // A blob has the page's origin, so it must never get a type that can hold a script.
  const type = image.mediaType === "image/jpeg" ? "image/jpeg" : "image/png";
  const url = useMemo(
    () => value && URL.createObjectURL(new Blob([value.data.slice()], { type })),
    [value, type],
  );
  useEffect(() => (url === undefined ? undefined : () => URL.revokeObjectURL(url)), [url]);

  if (url === undefined) {
    return error === undefined ? <Loading what="Loading an image" /> : <Problem text={explain(error)} />;
  }
  return (
    <figure class="seen-image">
      <img src={url} width={width} height={height} alt="An image that the model saw" />
      <figcaption class="faint">
        {width} × {height}
      </figcaption>
    </figure>
  );
}
