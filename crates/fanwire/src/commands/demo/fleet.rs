//! Invented trams, each going round its line's ring at a changing speed.

use std::f64::consts::TAU;
use std::time::Duration;

/// Between one tram's report and the next tram's.
pub const REPORT_INTERVAL: Duration = Duration::from_millis(250);

const TRAMS: u32 = 12;
const LINES: u32 = 4;
const TIMETABLE_KMH: f64 = 25.0;
const KM_PER_DEGREE: f64 = 111.0;

pub struct Fleet(Vec<Tram>);

struct Tram {
    number: u32,
    line: u32,
    /// Where it is on its ring, in radians.
    angle: f64,
    speed_kmh: f64,
    delay_s: f64,
}

impl Fleet {
    pub fn new() -> Self {
        let tram = |index| Tram {
            number: 101 + index,
            line: 1 + index % LINES,
            angle: fastrand::f64() * TAU,
            speed_kmh: TIMETABLE_KMH,
            delay_s: f64::from(index * 25),
        };
        Self((0..TRAMS).map(tram).collect())
    }

    /// The trams report in turn.
    pub fn next_report(&mut self) -> String {
        let tram = &mut self.0[0];
        tram.drive((REPORT_INTERVAL * TRAMS).as_secs_f64());
        let report = tram.report();
        self.0.rotate_left(1);
        report
    }
}

impl Tram {
    fn radius_km(&self) -> f64 {
        f64::from(self.line)
    }

    fn drive(&mut self, seconds: f64) {
        let change_kmh = f64::from(fastrand::i8(-5..=5));
        self.speed_kmh = (self.speed_kmh + change_kmh).clamp(0.0, 2.0 * TIMETABLE_KMH);
        self.angle += self.speed_kmh / 3600.0 * seconds / self.radius_km();
        self.delay_s += seconds * (1.0 - self.speed_kmh / TIMETABLE_KMH);
    }

    fn report(&self) -> String {
        let Self { number, line, angle, speed_kmh, delay_s } = self;
        let [lat, lon] = [angle.sin(), angle.cos()].map(|x| x * self.radius_km() / KM_PER_DEGREE);
        format!(
            r#"{{"vehicle":{number},"line":{line},"lat":{lat:.5},"lon":{lon:.5},"kmh":{speed_kmh},"delay_s":{}}}"#,
            delay_s.round() as i64
        )
    }
}
