// The limits that a person and a token can both have.

import { items } from "../../lib/format.js";
import { field, input } from "../../parts/controls.js";

export function limitFields() {
  return [
    field("Organisations", input("organisations", { placeholder: "host/owner, …" })),
    field("Repositories", input("repositories", { placeholder: "host/owner/name, …" })),
    field("Daily budget", input("daily_budget", { placeholder: "$5" })),
  ];
}

/** @param {Record<string, string | undefined>} values */
export function withLimits(values) {
  return { ...values, organisations: items(values.organisations), repositories: items(values.repositories) };
}

/** @param {Limits} limits @param {string | false} [more] */
export function described({ organisations, repositories, daily_budget }, more) {
  return (
    [...organisations, ...repositories, more, daily_budget && `${daily_budget} a day`].filter(Boolean).join(", ") ||
    "None"
  );
}
