/** Figures in words, as the HTML report writes them. */

export function count(number: number | bigint): string {
  return number.toLocaleString("en-US");
}

export function counted(number: number | bigint, noun: string): string {
  return `${count(number)} ${noun}${Number(number) === 1 ? "" : "s"}`;
}

export function dollars(amount: number): string {
  if (amount > 0 && amount < 0.0001) {
    return "<$0.0001";
  }
  const least = amount > 0 && amount < 0.01 ? 4 : 2;
  const most = amount < 1 ? 4 : 2;
  return `$${amount.toLocaleString("en-US", { minimumFractionDigits: least, maximumFractionDigits: most })}`;
}

export function duration(seconds: number): string {
  if (seconds < 0.9995) {
    return `${Math.round(seconds * 1000)} ms`;
  }
  if (seconds < 59.95) {
    return `${seconds.toFixed(1)} s`;
  }
  const whole = Math.round(seconds);
  const minutes = Math.floor(whole / 60);
  return minutes < 60
    ? `${minutes} min ${whole % 60} s`
    : `${Math.floor(minutes / 60)} h ${minutes % 60} min`;
}

export function percent(share: number): string {
  return `${(share * 100).toFixed(1)}%`;
}

export function score(value: number): string {
  return value.toLocaleString("en-US", { maximumFractionDigits: 3 });
}

export function ago(seconds: number): string {
  const units: [string, number][] = [
    ["d", 86_400],
    ["h", 3600],
    ["min", 60],
  ];
  const unit = units.find(([, length]) => seconds >= length);
  return unit === undefined ? "just now" : `${Math.floor(seconds / unit[1])} ${unit[0]} ago`;
}

export function firstLine(text: string): string {
  return text.trimStart().split("\n", 1)[0] ?? "";
}
