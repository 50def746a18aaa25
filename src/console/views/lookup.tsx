import type { JSX } from "preact";
import { useLoaded } from "../loading.ts";
import { Field, submitted } from "../parts/forms.tsx";
import { Card, Empty, Heading, Problem } from "../parts/layout.tsx";
import { MessageDetails } from "../parts/message.tsx";
import { linkTo } from "../route.ts";
import type { ViewProps } from "./view.ts";

export function Lookup({ params }: ViewProps): JSX.Element {
  const note = (
    <>
      To search by key or time, open a <a href={linkTo("topics")}>topic</a>.
    </>
  );
  return (
    <>
      <Heading title="Find a message" note={note} />
      <form
        class="card search"
        onSubmit={submitted(({ id = "" }) => location.assign(linkTo("find", { id: id.trim() })))}
      >
        <Field
          label="Message id"
          name="id"
          required
          defaultValue={params.id}
          placeholder="The id that its send returned"
        />
        <button type="submit">Find</button>
      </form>
      {params.id === undefined ? (
        <Empty title="An id is all it takes">It finds a message in any topic, a delayed one too.</Empty>
      ) : (
        <Found id={params.id} />
      )}
    </>
  );
}

function Found({ id }: { id: string }): JSX.Element {
  const { value, error } = useLoaded((mq) => mq.get(id), []);
  if (!value) return <Problem error={error} />;
  return (
    <Card title="Message">
      <MessageDetails message={value} />
    </Card>
  );
}
