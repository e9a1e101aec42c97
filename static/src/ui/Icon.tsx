const RING = "M8 1.75a6.25 6.25 0 1 0 0 12.5 6.25 6.25 0 0 0 0-12.5Z";

/** Strokes on a grid of 16. */
const PATHS = {
  alert: "M8 2 14.5 13.5h-13ZM8 6.5v3M8 11.5v.01",
  audit: "M8 1.5 13.5 3.5v4c0 3.3-2.2 5.8-5.5 7-3.3-1.2-5.5-3.7-5.5-7v-4ZM5.7 8l1.6 1.6 3-3.2",
  auto: `${RING}M8 2v12M8 5h5M8 8h6M8 11h5`,
  book: "M3 13V3.5A1.5 1.5 0 0 1 4.5 2H13v9.5H4.5a1.25 1.25 0 0 0 0 2.5H13",
  change: "M2.5 5.5h10l-3-3M13.5 10.5h-10l3 3",
  check: "M3 8.5 6.5 12 13 4.5",
  checked: `${RING}M5.3 8.2l1.9 1.9 3.5-4`,
  chevron: "M6 3.5 10.5 8 6 12.5",
  clock: `${RING}M8 4.5V8l2.3 1.5`,
  close: "M4 4l8 8M12 4l-8 8",
  code: "M5 4.5 1.5 8 5 11.5M11 4.5 14.5 8 11 11.5M9 3 7 13",
  copy: "M5.5 5.5h8v8h-8ZM3.5 10.5h-1v-8h8v1",
  crossed: `${RING}M5.8 5.8l4.4 4.4M10.2 5.8l-4.4 4.4`,
  dark: "M13.5 9.5A6 6 0 1 1 6.5 2.5a5 5 0 0 0 7 7Z",
  dash: `${RING}M5.5 8h5`,
  dots: `${RING}M5.3 8v.01M8 8v.01M10.7 8v.01`,
  download: "M8 2v8.5M4.5 7 8 10.5 11.5 7M2.5 13.5h11",
  events: "M1.5 8h3l2-5.5 3 11 2-5.5h3",
  fleet: "M2 2.5h12V7H2ZM2 9h12v4.5H2ZM4.5 4.75v.01M4.5 11.25v.01",
  info: `${RING}M8 7.5V11M8 5v.01`,
  key: "M7.2 8.8a3 3 0 1 0-4.3 4.3 3 3 0 0 0 4.3-4.3ZM7.2 8.8 13.5 2.5M11 5l2 2",
  light:
    "M8 5.25a2.75 2.75 0 1 0 0 5.5 2.75 2.75 0 0 0 0-5.5ZM8 1.5v1M8 13.5v1M1.5 8h1M13.5 8h1M3.4 3.4l.7.7M11.9 11.9l.7.7M3.4 12.6l.7-.7M11.9 4.1l.7-.7",
  logout: "M6 2.5H2.5v11H6M10.5 5l3 3-3 3M13.5 8H6",
  masters: "M5.5 2h5v3.5h-5ZM1.5 10.5h5V14h-5ZM9.5 10.5h5V14h-5ZM8 5.5V8M4 10.5V8h8v2.5",
  menu: "M2.5 4h11M2.5 8h11M2.5 12h11",
  pause: "M5.5 3v10M10.5 3v10",
  play: "M4.5 2.5 13 8l-8.5 5.5Z",
  plus: "M8 3v10M3 8h10",
  question: `${RING}M6.2 6.4a1.8 1.8 0 1 1 2.7 1.6c-.6.3-.9.6-.9 1.2M8 11.3v.01`,
  repeat: "M13.5 8a5.5 5.5 0 1 1-1.8-4.1M12.5 1.5v3h-3",
  rollout: "M2 13.5V10h4V6.5h4V3h4v10.5Z",
  slashed: `${RING}M3.7 12.3l8.6-8.6`,
  spinner: "M14.25 8A6.25 6.25 0 1 1 8 1.75",
  status: "M2.7 12.5a6.25 6.25 0 1 1 10.6 0ZM8 9.5l2.5-3.5",
  stop: "M3.5 3.5h9v9h-9Z",
  task: "M5.5 3H3v11.5h10V3h-2.5M5.5 1.5h5V4h-5ZM5.7 9.2l1.6 1.6 3-3.2",
};

export type IconName = keyof typeof PATHS;

export function Icon({ name }: { name: IconName }) {
  return (
    <svg class={`icon icon-${name}`} viewBox="0 0 16 16" aria-hidden="true">
      <path d={PATHS[name]} />
    </svg>
  );
}
