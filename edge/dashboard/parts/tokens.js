// A row's tokens by kind, for a chart or a table.

import { compact, count } from "../format.js";

export const PROMPT_SERIES = { read: "Cache read", written: "Cache write", fresh: "Uncached" };

export const promptParts = (row) => [
  ["read", row.cache_read_tokens],
  ["written", row.cache_write_tokens],
  ["fresh", row.input_tokens],
];

const columns = (format) => [
  { title: PROMPT_SERIES.read, cell: (row) => format(row.cache_read_tokens) },
  { title: PROMPT_SERIES.written, cell: (row) => format(row.cache_write_tokens) },
  { title: PROMPT_SERIES.fresh, cell: (row) => format(row.input_tokens) },
  { title: "Output", cell: (row) => format(row.output_tokens) },
];

export const EXACT_TOKENS = columns(count);
export const ROUND_TOKENS = columns(compact);
