use serde_json::{Value, json};

use super::rewrite::Flaw;
use super::*;

fn typed(source: &str, value: Value, schema: Value) -> Result<bool, Undecided> {
    let mut variables = Variables::default();
    if !variables.set_typed("self", &value, &schema) {
        return Err(Undecided::NoResult);
    }
    let expression = Expression::compile(source).unwrap_or_else(|flaw| panic!("{source}: {flaw}"));
    // The stack of the program's own threads, which is larger than a test's.
    let thread = std::thread::Builder::new().stack_size(8 << 20);
    thread.spawn(move || expression.test(&variables)).unwrap().join().unwrap()
}

fn test(source: &str, value: Value) -> Result<bool, Undecided> {
    typed(source, value, Value::Null)
}

#[test]
fn the_functions_of_kubernetes_are_there() {
    for source in [
        "self.list.all(a, self.list.exists_one(b, a == b)) && self.list.filter(a, a > 1).map(a, a * 2) == [6, 4]",
        "self.list.sum() == 6 && self.list.min() == 1 && self.list.max() == 3 && !self.list.isSorted()",
        "self.list.indexOf(3) == 1 && self.list.lastIndexOf(9) == -1 && self.list[2] == 2 && 3 in self.list",
        "self.list.all(at, item, at < 3) && sets.contains(self.list, [2]) && self.list.sort() == [1, 2, 3]",
        "self.text.indexOf('-') == 2 && self.text.split('-').join('+') == 'é1+22' && size(self.text) == 5",
        "self.text.find('[0-9]+') == '1' && self.text.findAll('[0-9]', 2) == ['1', '2']",
        r"self.text.replace('2', 'x', 1) == 'é1-x2' && !self.text.matches('^\\w')",
        "self.?absent.orValue(1) == 1 && !has(self.absent) && self.?list.optMap(l, size(l)).value() == 3",
        "self.a__dash__b == 1 && self.?a__dash__b.hasValue() && has(self.__namespace__) && self.namespace == 'n'",
        "quantity('1.5Gi').isGreaterThan(quantity('1600M')) && quantity('500m').add(1) == quantity('15e-1')",
        "isQuantity('1Ki') && !isQuantity('1 GB') && isIP('::1') && cidr('10.0.0.0/8').containsIP('10.1.1.1')",
        "duration('90m') > duration('1h') && type(self.text) == string && self.list + [4] != self.list",
    ] {
        let value = json!({"list": [1, 3, 2], "text": "é1-22", "a-b": 1, "namespace": "n"});
        assert_eq!(test(source, value), Ok(true), "{source}");
    }
}

#[test]
fn a_schema_gives_values_their_types() {
    let text = |format| json!({"type": "string", "format": format});
    for (source, value, schema) in [
        ("self / 2.0 == 0.5", json!(1), json!({"type": "number"})),
        ("self > timestamp('2030-01-01T00:00:00Z')", json!("9999-12-31T23:59:59Z"), text("date-time")),
        ("self.getFullYear() == 2026", json!("2026-05-01"), text("date")),
        ("self == duration('90m')", json!("1h30m"), text("duration")),
        ("size(self) == 2", json!("aGk="), text("byte")),
        ("!has(self.a)", json!({"a": null}), json!({"properties": {"a": {"nullable": true}}})),
    ] {
        assert_eq!(typed(source, value, schema), Ok(true), "{source}");
    }
}

#[test]
fn what_the_api_server_may_see_differently_is_never_false() {
    let set = || json!({"type": "array", "x-kubernetes-list-type": "set"});
    assert_eq!(typed("self == [2, 1]", json!([1, 2]), set()), Err(Undecided::NoResult));
    assert_eq!(typed("self == [2, 3]", json!([1, 2]), set()), Ok(false));
    assert_eq!(typed("size(self + [1]) == 2", json!([1, 2]), set()), Err(Undecided::NoResult));
    let duration = json!({"type": "string", "format": "duration"});
    assert_eq!(typed("self > duration('1h')", json!("1h 30m"), duration), Err(Undecided::NoResult));
    assert_eq!(test("isQuantity('.5') || self.absent", json!({})), Err(Undecided::NoResult));
}

#[test]
fn a_flaw_is_found_without_a_value() {
    let flaw = |source: &str| Expression::compile(source).unwrap_err();
    assert!(matches!(flaw("self.a =="), Flaw::Syntax(_)) && matches!(flaw(""), Flaw::Syntax(_)));
    assert_eq!(flaw("true || isURL(self)"), Flaw::NoFunction("isURL".into()));
    assert_eq!(flaw("size(lists.range(9)) > 0"), Flaw::NoFunction("lists.range".into()));
    assert_eq!(flaw(&format!("{}1 > 0", "1+".repeat(60))), Flaw::TooComplex);
    flaw(&format!("{}1 > 0", "1+".repeat(8000)));
    flaw(&format!("{}1{}", "(".repeat(2000), ")".repeat(2000)));
    assert_eq!(test(&format!("{}true", "self == 1 && ".repeat(200)), json!(1)), Ok(true));
}

#[test]
fn neither_time_nor_memory_can_be_run_up() {
    let ten = "[0, 1, 2, 3, 4, 5, 6, 7, 8, 9]";
    for source in [
        format!("{}true{}", format!("{ten}.all(a, ").repeat(8), ")".repeat(8)),
        format!("size([self]{}) > 0", ".map(a, a + a + a + a + a + a + a + a)".repeat(9)),
        format!("size([[1]]{}) > 0", ".map(a, [a, a, a, a, a, a, a, a])".repeat(9)),
        format!("size(self{}) > 0 || true", ".replace('', self)".repeat(12)),
        format!("size({}'\"'{}) > 0", "strings.quote(".repeat(30), ")".repeat(30)),
    ] {
        assert_eq!(test(&source, json!("x".repeat(100))), Err(Undecided::TooCostly), "{source}");
    }
    assert_eq!(test(&format!("{}1 > 0", "1+".repeat(39)), json!(1)), Ok(true));
    let names = Vec::from_iter((0..64).map(|at| json!({"name": format!("listener-{at}"), "port": at})));
    assert_eq!(test("self.all(a, self.exists_one(b, a.name == b.name && a.port == b.port))", json!(names)), Ok(true));
}

#[test]
fn an_error_shows_no_value() {
    let secret = || json!({"password": "hunter2"});
    assert_eq!(test("self.stage == 1", secret()), Err(Undecided::NoField("stage".into())));
    for source in ["self[self.password] == 1", "int(self.password) == 1", "self.password + 1 == 1", "self.password"] {
        assert!(!test(source, secret()).unwrap_err().to_string().contains("hunter2"), "{source}");
    }
}
