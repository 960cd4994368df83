// A shape is [cx, cy, w, h, angle], in pixels and radians with y down.

const SIGNS = [[-1, -1], [1, -1], [1, 1], [-1, 1]];
const LEAST_SIDE = 1;

const rotate = ([x, y], angle) => [
  x * Math.cos(angle) - y * Math.sin(angle),
  x * Math.sin(angle) + y * Math.cos(angle),
];
const distance = (a, b) => Math.hypot(a[0] - b[0], a[1] - b[1]);

function leastBy(items, cost) {
  const costs = items.map(cost);
  return costs.indexOf(Math.min(...costs));
}

export const upright = ([x0, y0, x1, y1]) => [(x0 + x1) / 2, (y0 + y1) / 2, x1 - x0, y1 - y0, 0];

export const corners = ([cx, cy, w, h, angle]) =>
  SIGNS.map(([x, y]) => rotate([(x * w) / 2, (y * h) / 2], angle)).map(([x, y]) => [cx + x, cy + y]);

/** How far apart two shapes' corners are, however each one's are numbered. */
export function gap(a, b) {
  const [ours, theirs] = [corners(a), corners(b)];
  const shifted = (shift) => ours.reduce((sum, corner, i) => sum + distance(corner, theirs[(i + shift) % 4]), 0);
  return Math.min(...[0, 1, 2, 3].map(shifted));
}

/** The shapes that fit a box's label, clockwise. */
const fitting = ({ hbox, turns }) => turns.map((turn) => [...upright(hbox).slice(0, 2), ...turn]);

export function turned(box, shape, steps) {
  const shapes = fitting(box);
  const centred = [...shapes[0].slice(0, 2), ...shape.slice(2)];
  const place = leastBy(shapes, (other) => gap(other, centred)) + steps;
  return shapes[Math.max(0, Math.min(place, shapes.length - 1))];
}

/** The shape that fits the label and has a corner nearest to the point; not far from `shape`. */
export function aimed(box, shape, point) {
  const shapes = fitting(box);
  const miss = (other) => Math.min(...corners(other).map((corner) => distance(corner, point)));
  return shapes[leastBy(shapes, (other) => miss(other) + 0.03 * gap(other, shape))];
}

export const spun = (shape, angle) => shape.with(4, shape[4] + angle);
export const mirrored = (shape) => shape.with(4, -shape[4]);
export const moved = ([cx, cy, ...rest], [dx, dy]) => [cx + dx, cy + dy, ...rest];

/** With one side moved along its normal. Side `i` runs from corner `i` to the next. */
export function resized(shape, side, [dx, dy]) {
  const [x, y] = rotate([0, -1], shape[4] + (side * Math.PI) / 2);
  const field = side % 2 ? 2 : 3;
  const length = Math.max(shape[field] + dx * x + dy * y, LEAST_SIDE);
  const half = (length - shape[field]) / 2;
  return moved(shape.with(field, length), [half * x, half * y]);
}

/** The longer side, the shorter, and the longer's angle in degrees from -90 to 90. */
export function measures([, , w, h, angle]) {
  const degrees = (angle * 180) / Math.PI + (w < h ? 90 : 0);
  return [Math.max(w, h), Math.min(w, h), degrees - 180 * Math.round(degrees / 180)];
}
