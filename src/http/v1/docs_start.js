// Starts the page at /api/v1/docs.

const STREAM_SECONDS = 3;

// The page shows an answer only once it is whole, and an event stream never is.
async function fetchStartOfStreams(url, options) {
  const answer = await fetch(url, options);
  if (!answer.headers.get("Content-Type")?.startsWith("text/event-stream")) return answer;
  const reader = answer.body.getReader();
  const parts = [`: This page shows the first ${STREAM_SECONDS} seconds. Use curl -N for more.\n\n`];
  setTimeout(() => reader.cancel(), STREAM_SECONDS * 1000);
  for (let read = await reader.read(); !read.done; read = await reader.read()) {
    parts.push(read.value);
  }
  return new Response(new Blob(parts), answer);
}

SwaggerUIBundle({
  url: document.body.dataset.document,
  dom_id: "#page",
  // Otherwise the page would send the document to an outside validator.
  validatorUrl: null,
  requestInterceptor: (request) => Object.assign(request, { userFetch: fetchStartOfStreams }),
});
