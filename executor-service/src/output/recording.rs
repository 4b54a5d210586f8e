//! The latest raw output, with offsets and times, for watchers and asciicasts.

use std::{collections::VecDeque, time::Instant};

const KEPT_BYTES: usize = 128 << 10;
const FRAME_BYTES: usize = 8 << 10;

/// Output this close together is one frame.
const FRAME_SECONDS: f64 = 0.02;

#[derive(Clone)]
pub struct Frame {
    pub offset: u64,
    pub seconds: f64,
    pub data: Vec<u8>,
}

impl Frame {
    pub fn end(&self) -> u64 {
        self.offset + self.data.len() as u64
    }
}

pub struct Recording {
    began: Instant,
    frames: VecDeque<Frame>,
    kept_bytes: usize,
}

impl Recording {
    pub fn new() -> Self {
        Self {
            began: Instant::now(),
            frames: VecDeque::new(),
            kept_bytes: 0,
        }
    }

    pub fn push(&mut self, data: &[u8]) {
        let seconds = self.began.elapsed().as_secs_f64();
        // The rest of a character joins the frame that began it, so that each frame is text by itself.
        let rest_of_character = data
            .iter()
            .take(3)
            .take_while(|byte| **byte & 0xc0 == 0x80)
            .count();
        let joining = match self.frames.back() {
            Some(last) if last.data.len() > 2 * FRAME_BYTES => 0,
            Some(last)
                if seconds - last.seconds < FRAME_SECONDS && last.data.len() < FRAME_BYTES =>
            {
                data.len()
            }
            Some(_) => rest_of_character,
            None => 0,
        };
        let offset = self.frames.back_mut().map_or(0, |last| {
            last.data.extend(&data[..joining]);
            last.end()
        });
        if joining < data.len() {
            self.frames.push_back(Frame {
                offset,
                seconds,
                data: data[joining..].to_vec(),
            });
        }
        self.kept_bytes += data.len();
        while self.kept_bytes > KEPT_BYTES && self.frames.len() > 1 {
            self.kept_bytes -= self.frames.pop_front().map_or(0, |frame| frame.data.len());
        }
    }

    pub fn since(&self, offset: u64) -> Vec<Frame> {
        let first = self.frames.partition_point(|frame| frame.end() <= offset);
        let unseen = |frame: &Frame| {
            let seen = offset.saturating_sub(frame.offset);
            Frame {
                offset: frame.offset + seen,
                data: frame.data[seen as usize..].to_vec(),
                ..*frame
            }
        };
        self.frames.range(first..).map(unseen).collect()
    }
}
