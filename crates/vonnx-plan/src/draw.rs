//! Draws a plan: steps from left to right, the scratch arena from the bottom up.

use std::fmt::{self, Write};

use crate::{Buffer, Home, Plan, Step};

const LEFT: f64 = 84.0;
const TOP: f64 = 64.0;
const WIDTH: f64 = 1200.0;
const HEIGHT: f64 = 520.0;
/// Where the rows of streams start, below the arena and its axis.
const LANES_TOP: f64 = TOP + HEIGHT + 52.0;
const LANE_HEIGHT: f64 = 16.0;
const CHARACTER_WIDTH: f64 = 6.8;
const COLOURS: [&str; 8] = ["#8ecae6", "#ffb703", "#a7c957", "#f4978e", "#cdb4db", "#83c5be", "#e9c46a", "#b8c0ff"];

/// An SVG picture of the scratch buffers over time. A buffer that `buffer_names` lacks goes by its index.
pub fn svg(buffers: &[Buffer], steps: &[Step], plan: &Plan, buffer_names: &[String]) -> String {
    let mut picture = Picture { out: String::new(), plan };
    picture.draw(buffers, steps, buffer_names).expect("writing to a string cannot fail");
    picture.out
}

struct Picture<'a> {
    out: String,
    plan: &'a Plan,
}

impl Picture<'_> {
    fn x(&self, position: usize) -> f64 {
        LEFT + WIDTH * position as f64 / self.plan.order.len().max(1) as f64
    }

    fn y(&self, offset: f64) -> f64 {
        TOP + HEIGHT * (1.0 - offset / self.plan.scratch_bytes.max(1) as f64)
    }

    fn text(&mut self, x: f64, y: f64, anchor: &str, text: &str) -> fmt::Result {
        writeln!(self.out, r#"<text x="{x:.1}" y="{y:.1}" text-anchor="{anchor}">{}</text>"#, Escaped(text))
    }

    fn line(&mut self, (x1, y1): (f64, f64), (x2, y2): (f64, f64), style: &str) -> fmt::Result {
        writeln!(self.out, r#"<line x1="{x1:.2}" y1="{y1:.2}" x2="{x2:.2}" y2="{y2:.2}" {style}/>"#)
    }

    fn draw(&mut self, buffers: &[Buffer], steps: &[Step], names: &[String]) -> fmt::Result {
        let streams = self.plan.order.iter().map(|scheduled| scheduled.stream + 1).max().unwrap_or(1);
        let (width, height) = (LEFT + WIDTH + 24.0, LANES_TOP + LANE_HEIGHT * streams as f64 + 12.0);
        writeln!(
            self.out,
            r#"<svg xmlns="http://www.w3.org/2000/svg" width="{width}" height="{height}" viewBox="0 0 {width} {height}" font-family="sans-serif" font-size="11">"#
        )?;
        writeln!(self.out, r#"<rect width="100%" height="100%" fill="white"/>"#)?;
        self.heading()?;
        self.axes()?;
        self.buffers(buffers, steps, names)?;
        let peak = self.y(self.plan.live_peak_bytes as f64);
        self.line((LEFT, peak), (LEFT + WIDTH, peak), r##"stroke="#c1121f" stroke-dasharray="6 4""##)?;
        self.lanes(streams)?;
        writeln!(self.out, "</svg>")
    }

    fn heading(&mut self) -> fmt::Result {
        let order = &self.plan.order;
        let barriers = order.iter().filter(|scheduled| scheduled.barrier_before).count();
        let waits: usize = order.iter().map(|scheduled| scheduled.waits_for.len()).sum();
        let (scratch, peak) = (Size(self.plan.scratch_bytes), Size(self.plan.live_peak_bytes));
        writeln!(self.out, r#"<text x="{LEFT}" y="26" font-size="16">Scratch memory: {scratch}</text>"#)?;
        let summary = format!(
            "At most {peak} live at once (dashed). Steps: {}. Barriers: {barriers} (black, below). Waits: {waits} (red, below).",
            order.len()
        );
        self.text(LEFT, 46.0, "start", &summary)
    }

    fn axes(&mut self) -> fmt::Result {
        let (bottom, count) = (TOP + HEIGHT, self.plan.order.len());
        let byte_step = self.plan.scratch_bytes.div_ceil(10).next_power_of_two();
        for offset in (0..=self.plan.scratch_bytes / byte_step).map(|tick| tick * byte_step) {
            let y = self.y(offset as f64);
            self.line((LEFT - 4.0, y), (LEFT + WIDTH, y), r##"stroke="#ddd""##)?;
            self.text(LEFT - 8.0, y + 4.0, "end", &Size(offset).to_string())?;
        }
        let mut round_numbers = (0..).flat_map(|power| [1, 2, 5].map(|digit| digit * 10usize.pow(power)));
        for position in (0..count).step_by(round_numbers.find(|gap| count / gap <= 20).unwrap_or(1)) {
            let x = (self.x(position) + self.x(position + 1)) / 2.0;
            self.line((x, bottom), (x, bottom + 4.0), r#"stroke="black""#)?;
            self.text(x, bottom + 17.0, "middle", &position.to_string())?;
        }
        self.line((LEFT, TOP), (LEFT, bottom), r#"stroke="black""#)?;
        self.line((LEFT, bottom), (LEFT + WIDTH, bottom), r#"stroke="black""#)?;
        self.text(LEFT + WIDTH / 2.0, bottom + 36.0, "middle", "step, in the order submitted")?;
        let middle = TOP + HEIGHT / 2.0;
        writeln!(self.out, r#"<text transform="translate(16 {middle}) rotate(-90)" text-anchor="middle">offset</text>"#)
    }

    fn buffers(&mut self, buffers: &[Buffer], steps: &[Step], names: &[String]) -> fmt::Result {
        let mut lives: Vec<Option<(usize, usize)>> = vec![None; buffers.len()];
        for (position, scheduled) in self.plan.order.iter().enumerate() {
            let used = steps.get(scheduled.step).into_iter().flat_map(|step| step.reads.iter().chain(&step.writes));
            for &buffer in used.filter(|&&buffer| buffers.get(buffer).is_some_and(|buffer| buffer.size > 0)) {
                lives[buffer].get_or_insert((position, position)).1 = position;
            }
        }
        let scratch = buffers.iter().enumerate().filter(|(_, buffer)| buffer.home == Home::Scratch);
        for ((index, buffer), colour) in scratch.zip(COLOURS.iter().cycle()) {
            let (Some((first, last)), Some(&Some(offset))) = (lives[index], self.plan.offsets.get(index)) else {
                continue;
            };
            let name = names.get(index).cloned().unwrap_or_else(|| format!("buffer {index}"));
            let (x, y) = (self.x(first), self.y(offset as f64 + buffer.size as f64));
            let (width, height) = (self.x(last + 1) - x, self.y(offset as f64) - y);
            writeln!(
                self.out,
                r##"<rect x="{x:.2}" y="{y:.2}" width="{width:.2}" height="{height:.2}" fill="{colour}" stroke="#333" stroke-width="0.4"><title>{}: {} at offset {offset}, steps {first} to {last}</title></rect>"##,
                Escaped(&name),
                Size(buffer.size)
            )?;
            self.label(&name, (x + width / 2.0, y + height / 2.0), width, height)?;
        }
        Ok(())
    }

    /// Writes as much of a name as fits along a box's longer side. The ends of ONNX names tell them apart.
    fn label(&mut self, name: &str, (x, y): (f64, f64), width: f64, height: f64) -> fmt::Result {
        let room = (width.max(height) / CHARACTER_WIDTH) as usize;
        let length = name.chars().count();
        if width.min(height) < 12.0 || room < length.min(6) {
            return Ok(());
        }
        let label: String = match length > room {
            true => std::iter::once('…').chain(name.chars().skip(length - room + 1)).collect(),
            false => name.into(),
        };
        let angle = if label.chars().count() as f64 * CHARACTER_WIDTH > width { -90 } else { 0 };
        writeln!(
            self.out,
            r#"<text transform="translate({x:.1} {y:.1}) rotate({angle})" y="4" text-anchor="middle" pointer-events="none">{}</text>"#,
            Escaped(&label)
        )
    }

    fn lanes(&mut self, streams: usize) -> fmt::Result {
        let top = |stream: usize| LANES_TOP + LANE_HEIGHT * stream as f64;
        for stream in 0..streams {
            self.text(LEFT - 8.0, top(stream) + 10.0, "end", &format!("stream {stream}"))?;
        }
        let order = &self.plan.order;
        for (position, scheduled) in order.iter().enumerate() {
            let (x, y) = (self.x(position), top(scheduled.stream));
            self.line((x, y + 6.0), (self.x(position + 1), y + 6.0), r##"stroke="#adb5bd" stroke-width="8""##)?;
            if scheduled.barrier_before {
                self.line((x, y), (x, y + 12.0), r#"stroke="black" stroke-width="0.7""#)?;
            }
            for &awaited in scheduled.waits_for.iter().filter(|&&awaited| awaited < position) {
                let from = (self.x(awaited + 1), top(order[awaited].stream) + 6.0);
                self.line(from, (x, y + 6.0), r##"stroke="#c1121f""##)?;
            }
        }
        Ok(())
    }
}

struct Size(u64);

impl fmt::Display for Size {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let power = (self.0.max(1).ilog2() / 10).min(4);
        let amount = self.0 as f64 / 1024f64.powi(power as i32);
        let digits = usize::from(amount.fract() != 0.0);
        write!(f, "{amount:.digits$} {}", ["B", "KiB", "MiB", "GiB", "TiB"][power as usize])
    }
}

/// Text that cannot be taken for markup, and holds no character that XML forbids.
struct Escaped<'a>(&'a str);

impl fmt::Display for Escaped<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.chars().try_for_each(|character| match character {
            '&' | '<' | '>' | '"' | '\'' => write!(f, "&#{};", character as u32),
            '\0'..='\x1f' | '\u{fffe}' | '\u{ffff}' => f.write_char(char::REPLACEMENT_CHARACTER),
            _ => f.write_char(character),
        })
    }
}
